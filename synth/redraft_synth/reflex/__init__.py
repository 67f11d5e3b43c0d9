"""Agent-Reflex: mining recovery skills (RSD), and sampling recoveries with them (ReSFT)."""
