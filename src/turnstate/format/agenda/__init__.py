"""A conversation's pending work, as it is stored: one agenda for what comes in, one for replies."""
