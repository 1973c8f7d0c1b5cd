"""Every number that decides a verdict, a finding or a proof, with its unit and its source.

Drift and margins are in logprob. A *floor* is the drift that rounding alone gives on the same answer.
"Set on" names the benchmark on which a number was tuned; docs/figures.md has the results. "Chosen" means that
it was reasoned and not tuned, and that the benchmarks pass with it. Limits on the amount of work stay beside
their code, and so do the bisect's floors, which are applied in the engine's own environment.
"""

# Noise or fault.

NOISE = 1.5
"""Floors. Drift up to NOISE + 1/n counts as rounding, for an answer of n tokens. Set on fault_zoo."""
FAULT = 1.7
FAULT_FOR_ONE_TOKEN = 2.5
"""Floors. Drift from FAULT + FAULT_FOR_ONE_TOKEN/√n on is a fault. Set on fault_zoo."""
MARGIN = 3
"""Floors. Rounding moves the margin between two tokens by up to this. Set on fault_zoo."""
LOWEST_FLOOR = 1e-3
"""Logprob. Two float32 engines agree to 1e-5, and the toy's floor in bfloat16 is 1.5e-2."""
LOWEST_FLOOR_FOR_TEXT = 0.01
"""Logprob. The same, for an answer with no logprobs. Chosen."""
WRONG_TOKEN = 1.5
"""Logprob. A token is an outlier only if its margin has moved by more than this. Chosen."""
PAST_ROUNDING = 4
"""An outlier is also this many times further off than rounding moved any position. Chosen."""
NEAR_A_FAULT = 1.5
"""Times the threshold for a fault. Below this, the floor is measured again. Chosen."""
REROUTED = 1.5
"""Times the drift with every near-tie of experts flipped: some can move it further than all. Chosen."""
REROUTED_SHARE = 0.25
"""The share of an answer's positions that other experts may excuse. Chosen."""
BUILT_UP = 1.25
"""Times the floor. A recurrent state's rounding counts from here, since less may be another draw. Chosen."""
OPENING = 8
"""Tokens. In so few, the rounding of a recurrent state has had no time to build up. Chosen."""
SHORT_ANSWER, LONG_ENOUGH = 16, 24
"""Tokens. A doubtful answer under the first is judged with more answers, up to the second. Chosen."""
FAR_OFF_WITH_NO_FLOOR = 0.2
"""Logprob. With no replay, two equal answers this far apart are `inconclusive`. Chosen."""
MOST_UNSURE = 0.1
"""The share of harmless answers that a calibration may leave `inconclusive`. Chosen."""

# Against a golden file, and against accepted differences.

LEAST_COVERED = 4
"""Tokens. An answer that parts from the stored one sooner, and cannot be led on, does not pass. Chosen."""
FLOAT16_OF_BFLOAT16 = 1 / 6
"""The share of a recorded floor that float16 is given. Three more bits round an eighth as far."""
UNMEASURED_FLOOR = 0.05
"""Logprob. For a recording from an engine that cannot replay. It is SmolVLM's floor in bfloat16."""

# What a quantised engine is allowed. benchmarks/quantised.py measures how well these fit.

AT_FOUR_BITS, AT_ANY_WIDTH = 16, 2.5
"""Floors of bfloat16. The usual drift is the hypotenuse of the two, and each further bit halves the first."""
USUAL_AT_FOUR_BITS, MOST_USUAL = 0.55, 1.0
"""Logprob. However sensitive the model, more than this is not taken as usual."""
TOO_FAR = 4
"""Times the usual drift. From here on, drift is a fault."""
TOO_FAR_AT_FOUR_BITS, MOST_DRIFT = 3.5, 5.0
"""Logprob. So is drift from here on, whatever is usual."""

# Proof. Each fall is the drift with a cause in place, divided by the drift with that cause removed.

FALL_TO_THE_FLOOR = 2
"""The least fall that counts, when it ends at the floor. Chosen."""
FALL_TO_NEAR_THE_FLOOR = 4
"""The same, when it ends between noise and a fault. Chosen."""
FALL_ABOVE_THE_FLOOR = 2
"""The same, when other faults remain, and both replays are of one answer. Chosen."""
CLOSER = 0.8
"""The share of the drift that may be left where no imitation can reach the floor. Chosen."""
REPEATS = 2
"""A proof by two requests sends each this many more times, in turn, to rule out luck and caches. Chosen."""
MOVED = 4
"""Floors. Two answers of one engine that are further apart differ by more than rounding. Chosen."""
AS_LOW = 1.5
"""Times the drift with every cause removed. A fix that leaves no more than this has worked. Chosen."""

# The search.

GAIN = 0.9
"""The share of the drift that a change may leave and still be kept. Chosen."""
DECISIVE_FALL = 10
"""A fall by this factor to the floor leaves no room for a rival, so costly ones are not tried. Chosen."""
FAR_BELOW_THE_FLOOR = 0.25
"""Floors. Nor does drift as low as this. Right imitations leave 0.04 to 0.2 in real_faults."""
RUNNER_UP = 2
"""Times the least drift. An imitation that leaves no more is tried on other requests too. Chosen."""
AS_WELL = 1.5
"""Times the least drift over all requests. An imitation that leaves no more fits as well. Chosen."""
CLEAR_LEAD = 1.5
"""Times the drift under the best mechanism. If every other leaves more, a second is looked for. Chosen."""
FAINT = 3
"""Floors. Less drift can come down to noise without halving, so the search uses a plainer request."""
CLEARLY_ABOVE = 6
"""Floors. Drift this large does not vanish from a control by luck. Chosen."""
ALIKE, MORE_ALIKE = 0.9, 0.15
"""Cosines. Drift is placed by its shape if one place's is this alike, and leads by this. Chosen."""
UNMOVED_LOGITS = 3
"""Tokens. If so many keep their margins at a wrong step, the hidden state was right. Chosen."""
LATER_TOKENS, NO_TRACE = 8, 2
"""Tokens, and floors. A wrong token left no trace if so many after it are within this. Chosen."""
FEWEST_TOKENS_JUDGED = 16
"""Tokens. The search judges so many of an answer, and doubles that until the fault shows. Chosen."""
CONFIRMATIONS_WHEN_QUANTISED = 3
"""Requests. Quantisation's own drift varies by request, so one other request is too few. Chosen."""
USUAL_MARKERS, LONGEST_MARKERS = 12, 24
"""Tokens for each image. A count that is off by no more may be a template's markers. Chosen."""
MARKERS_OF_A_TILE = 4
"""Tokens. The most that a processor writes between two tiles. Chosen."""
SHORTEST_SYSTEM = 3
"""Tokens. A count that is off by fewer cannot be a hidden system prompt. Chosen."""
SAME_SIZE = 0.02
"""The share by which a size can be off when it is read from a map, whose levels are rounded. Chosen."""
SHORT_TEXT, SAME_TEXT = 8, 85
"""Characters, and RapidFuzz's ratio. A longer text this alike was edited, and not dropped. Chosen."""
LARGE_IMAGES, SMALLER_SIDE = 2048, 896
"""Tokens, and pixels. Images that take more tokens are shrunk to that side, if the drift stays. Chosen."""

# The bisect's layers.

DWARFS = 20
"""An error this many times smaller than another is a harmless difference beside the fault. Chosen."""
STANDS_OUT = 8
"""Times the median error of like layers. A layer this far off has a fault of its own. Chosen."""
OTHER_ANGLES = {"float32": 2e-3, "float16": 5e-3, "bfloat16": 2e-2}
"""How far rounding in each dtype can move the cosine of a rotary angle. Chosen."""
SAME_WEIGHTS = 0.008
"""Relative distance of two fingerprints. Rounding to bfloat16 moves one by about a quarter of this."""

# Pixels. All are mean differences in levels of 255, and all were chosen.

RECOGNISED = 4.0
"""Two pictures this close are one picture that was resized in two ways."""
SAME_PICTURE = 8
"""Two antialiased resizes of a page of small print are no further apart."""
SLIGHT = 0.25
"""Pixels that differ by less are closer than rounding to 8 bits leaves them."""
PIXELS_CLOSER, PIXELS_THE_SAME = 4, 10
"""The factors by which a step must bring two pictures closer: one that was recognised, and a guessed one."""

# Decoding.

TIE = 1e-3
"""Logprob. Rounding keeps an engine's own logprobs in order, so a greedy choice is this close to the top."""
NEAR_TIE = 0.3
"""Logprob. Rounding can flip a choice this close, in logits that only a replay shows. Chosen."""
CLEAR_MARGIN = 0.5
"""Logprob. A token of a text that is this far below the likeliest may have been misread. Chosen."""
GOES_ON = 2
"""Logprob. A model would not stop where every end token is this far below the likeliest. Chosen."""
ENDLESS_WHITESPACE = 8
"""Characters of whitespace at the end of an answer that hit its length limit. Chosen."""

# Repeated and sampled answers. docs/figures.md has the measured rates of false alarms.

WITHIN_ROUNDING, BEYOND_ROUNDING = 0.1, 0.5
"""Logprob, between two greedy answers of one engine, for when there is no floor. Chosen."""
FALSE_ALARMS = 0.01
"""A p-value. The test of sampled answers stays far below this bound. Chosen."""
OF_REPETITION = 0.1
"""The share of FALSE_ALARMS that goes to the test for an answer that comes back too often. Chosen."""
EXACT_FALSE_ALARMS = 0.002
"""A p-value, for the permutation test, which reaches its bound. Chosen."""
RULED_OUT = 0.02
"""A p-value. At or below it, sampled answers rule out another temperature. Chosen."""
LOW_TEMPERATURE = 0.5
"""Below this temperature, rounding alone can change the chances of two engines' texts. Chosen."""
MISREAD = 0.03
"""The share of a sampled text's tokens that may be taken for others. Chosen."""
PASTED_FALSE_ALARMS = 1e-4
"""A p-value, for one pasted answer that was sampled. Chosen."""
MOST_SURPRISE = 6
"""Nats. One token of a pasted answer may have been misread, so none counts for more. Chosen."""

# An engine against itself. A *gap* is between two of its answers, and its *spread* is the gap that a harmless
# change makes. docs/figures.md has the measured rates of false alarms.

SPREADS = 4
"""Spreads. A gap past this is past the limit. Set on benchmarks/selfcheck."""
LEAST_LIMIT = 0.1
"""Logprob. A batch can round in ways that no request alone shows. Twice SmolVLM's floor in bfloat16."""
SHORT_GAP = 2
"""A limit over n tokens is 1 + SHORT_GAP/n times as high, since a short mean is a noisy one. Chosen."""
FURTHEST_COUNTS = 1 / 3
"""The weight in a gap of its furthest token, which another expert may have moved. Set on selfcheck.noisy."""
AS_THE_SPREAD = 1.5
"""Spreads. Two engines that are no further apart differ by rounding. Chosen."""
LEAST_SPREAD = 0.004
"""Logprob. Two engines within rounding of this are not asked for their spread. Chosen."""
BLUNTEST_LIMIT = 1.0
"""Logprob. Most faults would stay under a higher limit, so passing it would say nothing. Chosen."""
TWO_KINDS_OF_GAP = 4
"""Times the least gap between nudged requests. A median past this has wrong answers in it. Chosen."""
PICTURES_APART = 2
"""Times the gap under one cache key, or the spread. Answers about two pictures are further apart. Chosen."""
BEYOND_THE_TEXT = 2
"""Times the gap that a new opening text makes. Another picture must make more. Chosen."""
CUT_BELOW = 0.8
"""A prompt was cut if it has less than this share of the tokens that its words should make. Chosen."""
