-- Posts bodies in turn, and counts the answers that are not right for any of them.
-- Arguments: a body, its answer, the next body, its answer, and so on.

local requests, is_right, worker = {}, {}, nil
sent, wrong = 0, 0

function setup(thread)
  worker = thread
end

function init(arguments)
  for i = 1, #arguments, 2 do
    table.insert(requests, wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, arguments[i]))
    is_right[arguments[i + 1]] = true
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, _, body)
  if status ~= 200 or not is_right[body] then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"sent": %d, "answered": %d, "wrong": %d, "seconds": %f, "p99": %f}',
    worker:get("sent") - 1, -- wrk asks for one request that it only inspects.
    summary.requests,
    worker:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6,
    latency:percentile(99) / 1e6
  ))
end
