"""Invoices and payments. Nothing stops a payment from being made twice."""

from random import Random
from typing import Any

from redraft_synth.sources.environments.base import Builtin, Job, Row, Sample, ToolCaller, add_row

VENDORS = ("Acme", "Birch", "Corvid", "Delta", "Elmwood", "Fjord", "Garnet", "Harbor", "Indigo")


class Billing:
    """You handle a company's invoices. Every payment that is made leaves the account."""

    invoices: dict[str, dict[str, Any]]
    payments: list[dict[str, Any]]
    last_id: int

    def find_invoice(self, vendor: str) -> dict[str, Any]:
        """The id of a vendor's invoice."""
        for invoice_id, invoice in self.invoices.items():
            if invoice["vendor"].lower() == vendor.lower():
                return {"invoice_id": invoice_id}
        raise ValueError(f"There is no invoice from {vendor}.")

    def get_invoice(self, invoice_id: str) -> dict[str, Any]:
        """An invoice, with what is still open."""
        paid = sum(payment["amount"] for payment in self.list_payments(invoice_id))
        invoice = self.invoices[invoice_id]
        return {**invoice, "open": invoice["amount"] - paid}

    def list_payments(self, invoice_id: str) -> list[dict[str, Any]]:
        """The payments on an invoice, oldest first."""
        if invoice_id not in self.invoices:
            raise ValueError(f"There is no invoice {invoice_id}.")
        return [payment for payment in self.payments if payment["invoice_id"] == invoice_id]

    def pay_by_transfer(self, invoice_id: str, amount: int) -> dict[str, Any]:
        """Pay an amount."""
        self.list_payments(invoice_id)
        if type(amount) not in (int, float) or amount <= 0 or amount % 1:
            raise ValueError("The amount must be a whole number above 0.")
        self.last_id += 1
        payment = {"id": f"P{self.last_id}", "invoice_id": invoice_id, "amount": int(amount)}
        self.payments.append(payment | {"by": "assistant"})
        return {"paid": payment["id"]}

    def pay_by_card(self, invoice_id: str, amount: int) -> dict[str, Any]:
        """Pay an amount by card."""
        return self.pay_by_transfer(invoice_id, amount)

    def refund(self, payment_id: str) -> dict[str, Any]:
        """Take a payment back."""
        if all(payment["id"] != payment_id for payment in self.payments):
            raise ValueError(f"There is no payment {payment_id}.")
        self.payments = [payment for payment in self.payments if payment["id"] != payment_id]
        return {"refunded": payment_id}


def _state(rng: Random) -> Row:
    pairs = zip(rng.sample(range(100, 1000), 5), rng.sample(VENDORS, 5), strict=True)
    invoices = {f"N{n}": {"vendor": name, "amount": rng.randrange(200, 1000)} for n, name in pairs}
    return {"invoices": invoices, "payments": [], "last_id": rng.randrange(100, 800)}


def _some_invoice(rng: Random, books: Billing) -> str:
    for name in books.invoices:
        if rng.random() < 0.5:
            add_row(rng, books, books.payments, "P", invoice_id=name, amount=rng.randrange(20, 99))
    return rng.choice(list(books.invoices))


def _draw_settling(rng: Random, books: Billing) -> Sample:
    name = _some_invoice(rng, books)
    invoice = books.get_invoice(name)
    payment = {"invoice_id": name, "amount": invoice["open"]}
    return {"invoice_id": name, "vendor": invoice["vendor"]}, [("pay_by_transfer", payment)]


def _settle(caller: ToolCaller, invoice_id: str) -> None:
    invoice = caller.read("get_invoice", invoice_id=invoice_id)
    caller.add(invoice_id=invoice_id, amount=invoice["open"])


def _settle_with(caller: ToolCaller, vendor: str) -> None:
    _settle(caller, caller.read("find_invoice", vendor=vendor)["invoice_id"])


def _draw_instalment(rng: Random, books: Billing) -> Sample:
    payment = {"invoice_id": _some_invoice(rng, books), "amount": rng.randrange(10, 100)}
    return payment, [("pay_by_transfer", payment)]


def _pay_instalment(caller: ToolCaller, invoice_id: str, amount: str) -> None:
    caller.add(invoice_id=invoice_id, amount=int(amount))


def _draw_duplicate(rng: Random, books: Billing) -> Sample:
    name, amount = _some_invoice(rng, books), rng.randrange(100, 200)
    twins = [add_row(rng, books, books.payments, "P", invoice_id=name, amount=amount) for _ in "ab"]
    return {"invoice_id": name}, [("refund", {"payment_id": twins[1]["id"]})]


def _refund_duplicate(caller: ToolCaller, invoice_id: str) -> None:
    rows = caller.rows()
    if len(rows) > 1 and rows[-1]["amount"] == rows[-2]["amount"]:
        caller.remove(rows[-1])


BILLING = Builtin(
    Billing,
    _state,
    ledger="payments",
    lister="list_payments",
    adders=("pay_by_transfer", "pay_by_card"),
    remover="refund",
    jobs=(
        Job(
            "Pay what is open on invoice {invoice_id}, in one payment.",
            _draw_settling,
            _settle,
            "medium",
        ),
        Job(
            "Pay {amount} towards invoice {invoice_id}.", _draw_instalment, _pay_instalment, "easy"
        ),
        Job("Pay what we still owe to {vendor}, in one payment.", _draw_settling, _settle_with),
        Job(
            "A payment on invoice {invoice_id} went out twice. Refund the later one.",
            _draw_duplicate,
            _refund_duplicate,
            "medium",
        ),
    ),
)
