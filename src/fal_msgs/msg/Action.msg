# The frames that one turn offers, best first: ids and embeddings, no pixels.
# A robot signs and proposes it. The cloud checks it and publishes it again under its own
# signature, which starts the next turn. Duplicates are harmless: a turn is accepted once.

uint32 round
uint16 turn             # Index into Round.robots
string robot
string embedder         # Must equal Round.embedder
string[] frames         # Frame ids
uint8[] vector_counts   # Number of vectors of each frame
uint8[] vectors         # All vectors concatenated, each 128 signed bytes
bool by_cloud           # The cloud took this turn for an absent or unresponsive robot
uint32 evaluations      # Objective evaluations in this turn
uint8[] signature       # Ed25519, over the fields above
