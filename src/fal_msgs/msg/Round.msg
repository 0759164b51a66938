# The cloud opens a round. Duplicates are harmless: robots ignore an id that they have seen.

uint32 id             # Counts up from 1
uint32 model          # Id of the deployed model
string embedder       # The embedder version of every vector in this round
string[] robots       # The robot of each turn, in order. A large quota is spent over several passes
uint16[] quotas       # Maximum number of frames that each turn may offer
float64 turn_timeout  # Seconds from the start of a turn until the cloud takes it
string sketch_digest  # SHA-256, in hex, of the fleet's sketch, which robots fetch by HTTP
string order          # interactive, distributed or centralized. Robots take no turns in the last
string objective      # What each turn maximizes, such as facility-location
uint8[] signature     # The cloud's Ed25519 signature over the fields above
