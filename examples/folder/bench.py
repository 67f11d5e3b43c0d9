import random
import time

from words import commonest

assert commonest(["c", "b", "c", "a", "d", "d"], 3) == [("c", 2), ("d", 2), ("a", 1)]
assert commonest([], 3) == []

draw = random.Random(0)
text = [f"w{draw.randrange(1500)}" for _ in range(6000)]
began = time.perf_counter()
top = commonest(text, 10)
seconds = time.perf_counter() - began
assert [frequency for _, frequency in top] == [text.count(word) for word, _ in top]
print(f"seconds: {seconds:.5f}")
