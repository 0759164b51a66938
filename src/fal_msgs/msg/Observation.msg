# The result of one forward pass on one camera frame. It stays on the robot.

std_msgs/Header header  # The image's own header
string camera           # The topic that the image came from
uint32 width            # Width of the source image, in pixels
uint32 height

uint32 model            # Id of the model
Box[] boxes             # Detection: most confident first
string class_name       # Classification: the most probable class. Empty in other tasks
float32 class_score     # Its confidence, 0 to 1
float32 uncertainty     # 0 (certain) to 1 (maximally uncertain)

string embedder         # Embeddings are comparable only within one embedder version
uint16 dimensions       # Values in each vector
int8[] embedding        # Concatenated vectors, the whole frame's first. Only their direction matters
