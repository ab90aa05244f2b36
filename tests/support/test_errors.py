from demitasse.support.errors import listed, quoted, suggestion


def test_control_characters_are_made_visible():
    assert quoted("é\n\x1b[0m") == '"é\\n\\x1b[0m"'


def test_listed():
    assert (listed(["a", "b"]), listed([])) == ('"a", "b"', "none")


def test_only_near_words_are_suggested():
    assert suggestion("RELU", ["Pooling", "PReLU", "ReLU"]) == '; did you mean "ReLU"?'
    assert suggestion("Banana", ["Pooling", "ReLU"]) == ""
