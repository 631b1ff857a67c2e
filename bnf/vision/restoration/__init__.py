"""The networks and filters of the image guard: `restorer` combines them into one blind restoration."""
