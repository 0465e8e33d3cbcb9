def test_addition() -> None:
    assert 1 + 1 == 2
