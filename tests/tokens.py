"""Random tokens, as services issue them."""

import random
import string

ALPHABETS = (
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.ascii_letters,
    string.digits,
    "0123456789abcdef",
    string.ascii_uppercase + "234567",
    string.ascii_lowercase + string.digits,
    string.ascii_letters + string.digits,
    string.ascii_letters + string.digits + "-_",
    string.ascii_letters + string.digits + "+/",
    string.ascii_letters + string.digits + "!#$%&*?@^",
)


def random_tokens(seed, each):
    generator = random.Random(seed)
    return [
        "".join(generator.choices(alphabet, k=generator.choice((16, 16, 20, 24, 32, 40, 64))))
        for alphabet in ALPHABETS
        for _ in range(each)
    ]
