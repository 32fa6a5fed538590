import pytest
from hypothesis import example, given, settings, strategies

from runfacts.observing.children.words import named_by


@pytest.fixture
def files(here):
    """Gives a command's candidates in short: a use's sign, a path, and ! for a secret."""
    for name in ("a.csv", "b.csv"):
        (here / name).touch()
    signs = {"program": "*", "word": "", "read": "<", "write": ">", "update": ">>"}

    def files(*words, may_open=lambda location: True):
        env = {"HOME": f"{here}/home", "DATA": "data", "PATH": "/nowhere"}
        return " ".join(
            signs[use] + location.removeprefix(f"{here}/") + "!" * is_secret
            for location, use, is_secret in named_by(words, str(here), env, may_open).candidates
        )

    return files


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sort a|uniq>b 2>>log; cat <c 2>&1 &> d >&2", "a >b >>log <c >d"),
        ("cd sub && cat a ../b; (cd deep; cat c); cat d", "sub/a b sub/deep/c sub/d"),
        ("cd $UNKNOWN && cat a /b", "/b"),
        ("""cat 'a b' "c d" e\\ f '$DATA' g#h # i""", "a b c d e f $DATA g#h"),
        ("dd if=a of=b; sort --output=c -od", "if=a a of=b b c d"),
        ("cat *.csv '*.txt' ?.none", "a.csv b.csv *.txt ?.none"),
        ('cat ~/a "$DATA/b" ${DATA}c ${NONE:-d}/e $NONE/f ${DATA%a}', "home/a data/b datac d/e"),
        ("OUT=o; export IN=$DATA/i; cat $IN > $OUT/x", "o data/i >o/x"),
        ("DATA=$(date); cat $DATA/a", ""),
        ('echo "$(cat a)" `cat b`; diff <(sort c) $(pwd)/d', "a b c *d"),
        ("sed -i s/x/y/ a; rm b; uv run job.py; poetry run python other.py", ">>s/x/y >>a >b *other.py"),
        ("runfacts run -- sort a -o b", ""),
        ("cat <<EOF > a\nit's b\nEOF\ncat \\\n c\r\n", ">a c"),
        ("for DATA in *.csv; do cat $DATA; done", "a.csv b.csv"),
        ("if true; then timeout 5 env python3 -u job.py a; fi", "*job.py a"),
        ("python -m tool a; ./run b; source c", "tool a *run b *c"),
        ("bash -euo pipefail -c 'cat $1 > b' _ a", ">b a _"),
        ("curl https://example.com/a -d @b", "@b b"),
        ("ssh -i a; grep -i b; x --password-file c --token=d --key e; cat c", "a! b c! d! e!"),
        ("GOOGLE_APPLICATION_CREDENTIALS=a KUBECONFIG=b tool c", "a! b! c"),
    ],
)
def test_a_shell_line_is_taken_apart(files, line, expected):
    assert files("bash", "-c", line) == expected


def test_words_outside_a_shell_are_not_expanded(files):
    assert files("cat", "*.csv", "$DATA", ">") == "*.csv $DATA >"


def test_a_shell_script_is_read_unless_it_may_be_a_secret(here, files):
    (here / "tmpk2x.sh").write_text('sort "$1" > out\nbash tmpk2x.sh\n')
    assert files("bash", "tmpk2x.sh", "a") == files("./tmpk2x.sh", "a") == "*tmpk2x.sh >out a"
    assert files("bash", "tmpk2x.sh", may_open=lambda _: False) == "*tmpk2x.sh"
    assert files("sh", "-c", ". ./tmpk2x.sh") == "*tmpk2x.sh"


def test_the_program_and_the_variables_are_named():
    line = """A=1; echo $A "$B" '$C' \\$D ${E:-$F} $(echo $G) $1 $? ~ <<X <<'Y'\n$H\nX\n$I\nY"""
    named = named_by(["/bin/sh", "-c", line], "/", dict.fromkeys("ABCDEFGHI", "x") | {"PATH": "/bin"}, bool)
    assert named.variables == ("B", "E", "F", "G", "H")
    assert [found.location for found in named.candidates if found.use == "program"] == [
        "/bin/sh",
        "/bin/echo",
    ]


PIECES = [*"'\"`\\$(){}<>|&;#*[]~=-\n\0 a1", "$(", "${", "<<", "cd ", "sh -c ", "for ", "python "]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=25).map("".join))
@example('"' + "$(a)" * 200)
@example("$(" * 2000)
def test_any_text_gives_absolute_paths_and_no_error(line):
    named = named_by(["sh", "-c", line], "/nowhere", {}, lambda location: False)
    assert all(found.location[0] == "/" for found in named.candidates)
