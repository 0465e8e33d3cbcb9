"""An app that makes five calls in turn with the openai package, and takes no reply that is cut."""

from openai import OpenAI

client = OpenAI()


def answer(question: str) -> str:
    text = question
    for step in range(5):
        response = client.chat.completions.create(
            model="gpt-4o-mini", messages=[{"role": "user", "content": f"Step {step}: {text}"}]
        )
        (choice,) = response.choices
        if choice.finish_reason != "stop" or not choice.message.content:
            return "Please try again."
        text = choice.message.content
    return text
