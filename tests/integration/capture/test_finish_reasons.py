"""An app's calls end by the same list of finish reasons as the plugin's own."""

import pytest
from loopback import Say


@pytest.mark.parametrize(("reason", "field"), [("abort", "reason"), ("preempted", "gaps")])
def test_a_reply_that_may_not_be_whole_is_not_green_or_stored(project, server, reason, field):
    project.write(
        "app.py",
        f"""
        from openai import OpenAI

        def answer(input):
            client = OpenAI(base_url="{server.url}/v1")
            messages = [{{"role": "user", "content": input}}]
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            return reply.choices[0].message.content
        """,
    )
    project.suite(target={"kind": "python", "call": "app.py:answer", "capture": True})
    server.says(Say("question", finish=reason))
    assert reason in str(project.run().trial[field])
    server.says("question")
    assert (project.run().trial["gaps"], len(server.calls)) == ([], 2)
