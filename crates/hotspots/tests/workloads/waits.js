// A pointer chase beside arithmetic.
const LENGTH = 1 << 24;

function chase(next, at) {
  for (let step = 0; step < 100000; step++) at = next[at];
  return at;
}

function arithmetic(value) {
  for (let step = 0; step < 10000000; step++) value = (Math.imul(value, value) + 1) | 0;
  return value;
}

const next = new Int32Array(LENGTH);
for (let at = 0; at < LENGTH; at++) next[at] = (Math.imul(at, 1664525) + 1013904223) & (LENGTH - 1);
for (let round = 0; round < 40; round++) globalThis.sink = arithmetic(chase(next, round));
