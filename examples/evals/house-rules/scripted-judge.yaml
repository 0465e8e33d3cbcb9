# A script, not a judge. Pass --eval-judge=ID for a real one.
- when: {user: "amount_cents: int"}
  say: {reason: Scripted. The code counts in cents and has annotations., pass: true}
- say: {reason: Scripted. The code does not count in cents., pass: false}
