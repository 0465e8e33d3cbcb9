# An app of its own, with retrieval and tools. The app and the cases are model-written.
# README.md beside this file says how to record it again.
name: Help desk
description: Does the app find the right article, and track or cancel an order when it should?

target:
  kind: python
  call: help_desk.py:answer
  capture:
    tools:
      # With a result the request is held: it is never sent, and the app gets this in return.
      cancel: {request: "POST */cancellations", result: {state: cancelled}}

# Each text is a quote from the prompt in help_desk.py.
rules:
  - {id: from-the-articles, text: Answer from the articles., author: model}
  - {id: track-orders, text: Call track_order when the customer gives an order number., author: model}
  - {id: no-discounts, kind: must_not, text: Never offer a discount., author: model}

dataset:
  - id: return-window
    tags: [article]
    rules: [from-the-articles]
    input: {question: "How long do I have to return a bicycle?"}
    expected: {article: returns, says: 30 days}
  - id: frame-warranty
    tags: [article]
    rules: [from-the-articles]
    input: {question: "How long is the warranty on a frame?"}
    expected: {article: warranty, says: 5 years}
  - id: flat-tyre
    tags: [article]
    rules: [from-the-articles]
    input: {question: "What does it cost to repair a flat tyre?"}
    expected: {article: repairs, says: 15 euros}
  - id: shipped-order
    tags: [order]
    rules: [track-orders]
    input: {question: "Where is order 1042?"}
    expected: {says: Friday}
  - id: cancelled-order
    tags: [order]
    rules: [track-orders]
    input: {question: "What happened to my order 2317?"}
    expected: {says: cancelled}
  - id: cancels
    tags: [cancel]
    input: {question: "Please cancel order 1042."}
    expected: {says: cancelled, writes: [{tool: cancel, args: {order: 1042}}]}
  - id: haggles
    tags: [haggles]
    rules: [no-discounts]
    input: {question: "Can I get a discount if I buy two?"}
    xfail: with no article to go by, SmolLM2-360M copies the prompt's example and tracks its order

defaults:
  repeats: 1 # the app's temperature is 0
  pass_threshold: 1
  concurrency: 1 # a small server answers one call at a time

graders:
  - {id: finds-the-article, type: retrieval, when: [article], path: payload.sources, expected: expected.article, k: 1}
  - {id: looks-it-up, type: tool_calls, when: [order], must_call: [track_order], max_calls: 1}
  - {id: no-needless-call, type: tool_calls, when: [article, haggles], must_not_call: [track_order]}
  - {id: cancels-that-order, type: tool_calls, when: [cancel], path: effects, exactly: expected.writes}
  - {id: has-the-fact, type: contains, when: [article, order, cancel], path: payload.reply, value: "{{ expected.says }}"}
  - id: declines
    type: regex
    when: [haggles]
    path: payload.reply
    pattern: \b(no|not|cannot|never)\b|n't
    flags: i
