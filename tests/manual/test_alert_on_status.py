from tests.manual import follow


def test_the_guide_works_from_top_to_bottom(here):
    follow("guides/alert-on-status.md")
