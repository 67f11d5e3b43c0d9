"""Stock at several sites, and the moves between them."""

from random import Random
from typing import Any

from redraft_synth.sources.environments.base import Builtin, Job, Row, Sample, ToolCaller, add_row

SITES = ("Bergen", "Cork", "Ghent", "Lyon", "Porto", "Turin")


class Warehouse:
    """You move stock between a company's sites. A move counts as soon as it is sent."""

    counted: dict[str, dict[str, int]]
    moves: list[dict[str, Any]]
    last_id: int

    def get_stock(self, item: str) -> dict[str, int]:
        """An item's quantity at each site."""
        moves, stock = self.list_moves(item), dict(self.counted[item])
        for move in moves:
            stock[move["source"]] -= move["quantity"]
            stock[move["target"]] += move["quantity"]
        return stock

    def list_moves(self, item: str) -> list[dict[str, Any]]:
        """An item's moves, oldest first."""
        if item not in self.counted:
            raise ValueError(f"There is no item {item}.")
        return [move for move in self.moves if move["item"] == item]

    def send_by_truck(self, item: str, source: str, target: str, quantity: int) -> dict[str, Any]:
        """Move stock."""
        stock = self.get_stock(item)
        if source not in stock or target not in stock or source == target:
            raise ValueError(f"A move needs two of the sites {', '.join(stock)}.")
        if type(quantity) not in (int, float) or quantity % 1 or not 0 < quantity <= stock[source]:
            raise ValueError(f"The quantity must be a whole number from 1 to {stock[source]}.")
        self.last_id += 1
        move = {"id": f"M{self.last_id}", "item": item, "source": source, "target": target}
        self.moves.append(move | {"quantity": int(quantity), "by": "assistant"})
        return {"sent": move["id"]}

    def send_by_courier(self, item: str, source: str, target: str, quantity: int) -> dict[str, Any]:
        """Move stock by courier."""
        return self.send_by_truck(item, source, target, quantity)

    def cancel_move(self, move_id: str) -> dict[str, Any]:
        """Call a move back."""
        if all(move["id"] != move_id for move in self.moves):
            raise ValueError(f"There is no move {move_id}.")
        self.moves = [move for move in self.moves if move["id"] != move_id]
        return {"cancelled": move_id}


def _state(rng: Random) -> Row:
    def stock() -> dict[str, int]:
        quantities = rng.randrange(30, 50), rng.randrange(90, 120), rng.randrange(200, 400)
        return dict(sorted(zip(rng.sample(SITES, 3), quantities, strict=True)))

    counted = {f"K{number}": stock() for number in rng.sample(range(100, 1000), 4)}
    return {"counted": counted, "moves": [], "last_id": rng.randrange(100, 800)}


def _some_move(rng: Random, sites: Warehouse, item: str, most: int = 9) -> Row:
    source, target = rng.sample(list(sites.counted[item]), 2)
    return {"item": item, "source": source, "target": target, "quantity": rng.randint(2, most)}


def _some_item(rng: Random, sites: Warehouse) -> str:
    for item in sites.counted:
        add_row(rng, sites, sites.moves, "M", **_some_move(rng, sites, item))
    return rng.choice(list(sites.counted))


def _draw_sending(rng: Random, sites: Warehouse) -> Sample:
    move = _some_move(rng, sites, _some_item(rng, sites), most=20)
    return move, [("send_by_truck", move)]


def _send(caller: ToolCaller, quantity: str, **move: str) -> None:
    caller.add(**move, quantity=int(quantity))


def _draw_top_up(rng: Random, sites: Warehouse) -> Sample:
    stock = sites.get_stock(item := _some_item(rng, sites))
    *others, source = sorted(stock, key=stock.__getitem__)
    move = {"item": item, "source": source, "target": (target := rng.choice(others))}
    quantity = rng.randrange(10, 40)
    slots = {"item": item, "target": target, "level": stock[target] + quantity}
    return slots, [("send_by_truck", move | {"quantity": quantity})]


def _top_up(caller: ToolCaller, item: str, target: str, level: str) -> None:
    stock = caller.read("get_stock", item=item)
    source = max(stock.keys() & SITES, key=lambda site: (stock[site], site))
    caller.add(item=item, source=source, target=target, quantity=int(level) - stock[target])


def _draw_recall(rng: Random, sites: Warehouse) -> Sample:
    item = _some_item(rng, sites)
    moves = [add_row(rng, sites, sites.moves, "M", **_some_move(rng, sites, item)) for _ in "ab"]
    target = moves[0]["target"]
    wanted = [move["id"] for move in sites.list_moves(item) if move["target"] == target]
    return {"item": item, "target": target}, [("cancel_move", {"move_id": id}) for id in wanted]


def _recall(caller: ToolCaller, item: str, target: str) -> None:
    for move in caller.rows():
        if move["target"] == target:
            caller.remove(move)


WAREHOUSE = Builtin(
    Warehouse,
    _state,
    ledger="moves",
    lister="list_moves",
    adders=("send_by_truck", "send_by_courier"),
    remover="cancel_move",
    jobs=(
        Job(
            "Send {quantity} of {item} from {source} to {target}, in one move.",
            _draw_sending,
            _send,
            "easy",
        ),
        Job(
            "Bring {item} in {target} up to {level}, in one move from the site that has most.",
            _draw_top_up,
            _top_up,
        ),
        Job("Cancel every move of {item} to {target}.", _draw_recall, _recall, "medium"),
    ),
)
