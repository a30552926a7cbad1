# Holds a report against a $rule, and prints a line that starts with the outcome.
def place: .location | "\(.function // .address)\(if .line then ":\(.line)" else "" end)";
def describe: "\(.verdict) between \([.sides[] | place] | join(" and ")), \(.share * 1000 | round / 10)%";
def is_in_source: .location.file // "" | endswith($file | split("/")[-2:] | join("/"));

def names_the_code:
  if $functions == "" then all(.sides[]; is_in_source and (.location.line | IN($marked[])))
  else [.sides[].location.function // ""] as $seen
    | all($functions | split(" ")[]; . as $wanted | any($seen[]; contains($wanted)))
  end;

def accusations:
  .findings[] | select(
    (.verdict == "false_sharing" and ($strict or .share >= 0.01))
    or ($rule == "nothing_in_source" and any(.sides[]; is_in_source)));

if $rule == "finds" then
  # On a loaded machine a thread that waits for another may take more samples.
  if any(.findings[:(if $strict then 1 else null end)][]; .verdict == "false_sharing" and names_the_code)
  then "right \($name): \(.findings[0] | describe)"
  elif .inconclusive then "inconclusive \($name): \(.inconclusive.message)"
  else "FAILED \($name): saw \([.findings[:3][] | describe]) from \(.samples) \(.warnings)"
  end
elif $rule == "lines_in_library" then
  [.findings[].sides[].location.through[] | select(.module | test("libc[.]so")) | "\(.file):\(.line)"] as $lines
  | "\(if any($lines[]; test("pthread_mutex.*[.]c:[0-9]")) then "named" else "FAILED" end) \($name): \($lines | unique)"
elif any(accusations; true) then "FAILED \($name): \([limit(5; accusations) | describe])"
elif $rule != "padded" and .samples.parallel < 200 then "FAILED \($name): too little was seen, in \(.samples)"
else "\(if .inconclusive then "unaccused (\(.inconclusive.cause))" else "clean" end) \($name): \(.samples.taken) samples, \(.samples.parallel) in parallel, \(.findings | length) findings"
end
