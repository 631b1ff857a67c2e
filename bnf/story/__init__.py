"""Plan-and-Write story generation on any backend, with or without the title check."""
