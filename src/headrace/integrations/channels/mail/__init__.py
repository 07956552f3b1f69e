"""The parts of the `email` channel: IMAP and SMTP, reading and writing a mail, and judging its sender."""
