# One detected object. Coordinates are pixels of the source image, from its top left corner.

float32 x_min
float32 y_min
float32 x_max
float32 y_max
uint32 class_id    # Index into the fleet's classes
string class_name
float32 score      # Confidence, 0 to 1
