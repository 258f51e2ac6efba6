"""`pi` is the real host, with a scripted model, in a scratch project."""

import pi_my_plugin


async def test_counts_words(pi):
    pi.use(pi_my_plugin)
    pi.write("notes.txt", "one two three")

    result = await pi.call("my_plugin_count", path="notes.txt")

    assert result.text == "3"


async def test_a_missing_file_is_an_error_for_the_model(pi):
    pi.use(pi_my_plugin)

    result = await pi.call("my_plugin_count", path="missing.txt")

    assert result.is_error
    assert "missing.txt" in result.text
