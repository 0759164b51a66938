"""What perception tells the background threads, so that their inference does not delay the cameras."""

import threading


class CameraActivity:
    """Only perception writes to it."""

    def __init__(self) -> None:
        self.frame_shapes: dict[str, tuple[int, ...]] = {}  # of each topic's latest frame
        self.idle = threading.Event()  # set while no frame is being processed or is due
        self.idle.set()
