from tests.history.simulator import LEAST_NAMED, Score, play


def test_fifty_histories_get_true_answers(here, tmp_path_factory, monkeypatch):
    score = Score()
    for seed in range(50):
        monkeypatch.chdir(tmp_path_factory.mktemp("history"))
        play(seed, score)
    assert score.faults == []
    assert score.named >= LEAST_NAMED


def test_a_new_partition_of_a_renamed_step_is_followed_beside_an_edited_one(here):
    play(818, score := Score())
    assert (score.faults, score.checks["change is listed"] > 0) == ([], True)
