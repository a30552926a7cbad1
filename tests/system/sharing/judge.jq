# Holds a report against the $expected verdict and the $marked source lines, and prints a line that starts with the outcome.
def verdict: {false_sharing: "FS", true_sharing: "TS"}[.verdict];
def lines: [.sides[].location.line];
def describe: "\(verdict) at lines \(lines), in \(.windows) windows";

# With two marked lines, one for each thread, both must be named.
def names_the_lines: lines - $marked == [] and (($marked | length) != 2 or (lines | sort) == $marked);

def is_right:
  if $expected == "nothing" then .findings == [] and .layout_risks == [] and .inconclusive == null
  elif $expected == "inconclusive" then .findings == [] and .layout_risks == [] and .inconclusive != null
  elif $expected == "risk" then .findings == [] and .layout_risks != [] and .inconclusive != null
  else .findings != [] and (.findings[0] | verdict) == $expected
    and ($expected == "FS" or all(.findings[]; verdict == "TS"))
    # Hardware samples have no stack, so an access inside a library is not traced to its caller.
    and (.source != "timer" or (.findings[0] | names_the_lines))
  end;

(.findings | if . == [] then "nothing" else map(describe) | join("; ") end) as $seen
| if is_right then "ok \($run): \($seen)"
  else "FAILED \($run): expected \($expected) at lines \($marked), saw \($seen), from \(.samples) \(.inconclusive.cause) \(.warnings)"
  end
