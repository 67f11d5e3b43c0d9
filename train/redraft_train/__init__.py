"""Messages to tokens; SFT and ORPO; planning, launch and export."""
