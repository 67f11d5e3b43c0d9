name: todo
about: You keep an office's to-do list.
command: python server.py {data}/todo.json
reset: cp start.json {data}/todo.json
state: cat {data}/todo.json
tasks:
  - request: Add "Call the plumber" to the list.
    checks: |
      def check_added_once(before, after):
          return after == [*before, {"title": "Call the plumber", "done": False}]
    solution:
      - {name: add_item, arguments: {title: Call the plumber}}
  - request: The lease is renewed. Tick it off.
    checks: |
      def check_ticked(before, after):
          return after[1]["done"]

      def check_rest_unchanged(before, after):
          return len(after) == 2 and after[0] == before[0]
    solution:
      - {name: finish, arguments: {number: 2}}
