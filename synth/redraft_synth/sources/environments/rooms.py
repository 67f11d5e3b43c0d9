"""Meeting rooms. A slot cannot be booked twice, so a repeated write meets a real error."""

from random import Random
from typing import Any

from redraft_synth.sources.environments.base import Builtin, Job, Row, Sample, ToolCaller, add_row

ROOMS = ("Aspen", "Cedar", "Hazel", "Larch", "Maple", "Rowan", "Willow")
TEAMS = ("Design", "Finance", "Legal", "Research", "Sales", "Support")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")


class Rooms:
    """You book an office's meeting rooms, by the hour from 8 to 17, Monday to Friday."""

    seats: dict[str, int]
    days: list[str]
    bookings: list[dict[str, Any]]
    last_id: int

    def find_rooms(self, day: str, hour: int) -> dict[str, int]:
        """The rooms that are free, with their seats."""
        if day not in self.days or hour not in range(8, 18):
            raise ValueError("The day must be such as Monday, and the hour a number from 8 to 17.")
        taken = [
            each["room"] for each in self.bookings if (each["day"], each["hour"]) == (day, hour)
        ]
        return {room: seats for room, seats in self.seats.items() if room not in taken}

    def list_bookings(self, team: str) -> list[dict[str, Any]]:
        """A team's bookings."""
        return [booking for booking in self.bookings if booking["team"] == team]

    def book_online(self, team: str, room: str, day: str, hour: int) -> dict[str, Any]:
        """Book a room."""
        if room not in self.find_rooms(day, hour):
            raise ValueError(f"No room {room} is free then.")
        self.last_id += 1
        booking = {"id": f"B{self.last_id}", "team": team, "room": room, "day": day}
        self.bookings.append(booking | {"hour": int(hour), "by": "assistant"})
        return {"booked": booking["id"]}

    def book_at_desk(self, team: str, room: str, day: str, hour: int) -> dict[str, Any]:
        """Book a room through the front desk."""
        return self.book_online(team, room, day, hour)

    def cancel_booking(self, booking_id: str) -> dict[str, Any]:
        """Give a room up."""
        if all(booking["id"] != booking_id for booking in self.bookings):
            raise ValueError(f"There is no booking {booking_id}.")
        self.bookings = [booking for booking in self.bookings if booking["id"] != booking_id]
        return {"cancelled": booking_id}


def _state(rng: Random) -> Row:
    seats = dict(zip(rng.sample(ROOMS, 4), rng.sample(range(4, 30, 2), 4), strict=True))
    return {"seats": seats, "days": list(DAYS), "bookings": [], "last_id": rng.randrange(100, 800)}


def _some_bookings(rng: Random, office: Rooms) -> list[Row]:
    """The first three are one team's: two on one day, and the third on another."""
    (team, other), (day, later) = rng.sample(TEAMS, 2), rng.sample(DAYS, 2)
    owners = (team, day), (team, day), (team, later), (other, day)
    for (name, when), hour in zip(owners, rng.sample(range(8, 13), 4), strict=True):
        room = rng.choice(list(office.seats))
        add_row(rng, office, office.bookings, "B", team=name, room=room, day=when, hour=hour)
    return office.bookings


def _draw_booking(rng: Random, office: Rooms) -> Sample:
    busy = _some_bookings(rng, office)[-1]
    slot = {"team": office.bookings[0]["team"], "day": busy["day"], "hour": busy["hour"]}
    room, seats = rng.choice(list(office.find_rooms(slot["day"], slot["hour"]).items()))
    return slot | {"people": seats - rng.randint(0, 1)}, [("book_online", slot | {"room": room})]


def _book(caller: ToolCaller, team: str, day: str, hour: str, people: str) -> None:
    free = caller.read("find_rooms", day=day, hour=int(hour))
    room = min((r for r in free if r in ROOMS and free[r] >= int(people)), key=free.__getitem__)
    caller.add(team=team, room=room, day=day, hour=int(hour))


def _draw_moving(rng: Random, office: Rooms) -> Sample:
    old = _some_bookings(rng, office)[2]
    new = {key: old[key] for key in ("team", "room", "day")} | {"hour": rng.randint(13, 17)}
    return new, [("book_online", new), ("cancel_booking", {"booking_id": old["id"]})]


def _move(caller: ToolCaller, team: str, room: str, day: str, hour: str) -> None:
    _clear(caller, team, day)
    caller.add(team=team, room=room, day=day, hour=int(hour))


def _draw_clearing(rng: Random, office: Rooms) -> Sample:
    both = _some_bookings(rng, office)[:2]
    return both[0], [("cancel_booking", {"booking_id": booking["id"]}) for booking in both]


def _clear(caller: ToolCaller, team: str, day: str) -> None:
    for booking in caller.rows():
        if booking["day"] == day:
            caller.remove(booking)


MEETING_ROOMS = Builtin(
    Rooms,
    _state,
    ledger="bookings",
    lister="list_bookings",
    adders=("book_online", "book_at_desk"),
    remover="cancel_booking",
    jobs=(
        Job(
            "Book the smallest free room for {people} people, for {team} on {day} at {hour}.",
            _draw_booking,
            _book,
        ),
        Job(
            "Move the booking of {room} for {team} on {day} to {hour}.",
            _draw_moving,
            _move,
            "medium",
        ),
        Job("Cancel all bookings for {team} on {day}.", _draw_clearing, _clear, "easy"),
    ),
)
