// 20000000 turns. Two worker threads count in neighbouring elements of a SharedArrayBuffer.
// functions: countRequests countRequests
const { Worker, isMainThread, workerData } = require("node:worker_threads");

function countRequests(counters, index, turns) {
  for (let turn = 0; turn < turns; turn++) Atomics.add(counters, index, 1);
}

function serve({ counters, index, turns }) {
  for (let done = 0; done < turns; done += 100000) countRequests(counters, index, 100000);
}

if (isMainThread) {
  const shared = { counters: new Int32Array(new SharedArrayBuffer(4096)), turns: Number(process.argv[2]) };
  const worker = new Worker(__filename, { workerData: { ...shared, index: process.env.PADDED ? 512 : 257 } });
  worker.on("online", () => serve({ ...shared, index: 256 }));
} else {
  serve(workerData);
}
