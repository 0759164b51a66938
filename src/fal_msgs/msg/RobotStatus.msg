# A robot's state, published at 1 Hz.

std_msgs/Header header
string robot
uint32 model          # Id of the deployed model. 0 until the first arrives
uint32 round          # Id of the last round received. 0 if none
uint64 frames_seen    # Since the cache was created
uint32 cache_frames
uint64 cache_bytes
bool paused           # Only captured frames are cached and uploaded
bool linked           # The last exchange with the cloud succeeded
string problem        # Current connection or release error. Empty if none
