-- The rest of the round trip that exchange.lua begins: each account's own limits.

local BUSY_FOR = 2000000 -- A member counts as busy for this long after it had a call.
local NOTES = 200        -- The most notes that one call reads from a board.
local STEPS = 64         -- A sliding window keeps about this many times.

-- A member with no `busy_at` is of a release that takes no tickets. It keeps to an even share instead.
local busy, ticketed = 0, 1
for _, member in ipairs(others) do
  if member.busy_at then
    ticketed = ticketed + 1
    if member.busy_at + BUSY_FOR > now then busy = busy + 1 end
  end
end

-- Boards -----------------------------------------------------------------------------------------
-- A hash holds the notes of both boards, and a set for each board holds when they were written.

local notes_key = KEYS[5]

local function trade_notes(board_key)
  local cursor, kept_for, count = number(), number(), number()
  if count > 0 then
    sweep(board_key, now - kept_for, 'HDEL', notes_key)
    local written = end_of_log(board_key)
    for i = 1, count do
      local field = text()
      redis.call('HSET', notes_key, field, text())
      redis.call('ZADD', board_key, written + i, field)
    end
    -- A set that expired before the hash would leave its notes there.
    keep_until(notes_key, now + kept_for)
    keep_until(board_key, now + redis.call('PTTL', notes_key) * 1000 - lease)
  end
  local notes = {}
  local log = redis.call('ZRANGEBYSCORE', board_key, max(cursor + 1, now - kept_for), '+inf',
    'WITHSCORES', 'LIMIT', 0, NOTES)
  for i = 1, #log, 2 do
    notes[#notes + 1] = {tonumber(log[i + 1]), redis.call('HGET', notes_key, log[i]) or ''}
  end
  return {flag(#notes < NOTES), notes}
end

local findings = trade_notes(KEYS[6])
local sent = trade_notes(KEYS[7])

-- Meters -----------------------------------------------------------------------------------------
-- A meter is a list of amounts, each with the time at which it is free again, and a bucket has one
-- such time. Tickets are sold in order, however far ahead, so the meter's own time is the last of them.

local bucket, window = {}, {}

function bucket.prime(meter, order)
  meter.full_at = max(meter.full_at, now) + order.correction * order.interval
  if order.correction >= 0 then meter.full_at = max(meter.full_at, now + order.owed) end
end

function bucket.opens(meter, order)
  return meter.full_at - max(0, (order.size - order.amount) * order.interval - SLACK)
end

function bucket.take(meter, order, at, amount)
  meter.full_at = max(meter.full_at, at) + amount * order.interval
end

local function total(meter, at)
  local sum = 0
  for _, span in ipairs(meter.spans) do
    if span[1] > at then sum = sum + span[2] end
  end
  return sum
end

function window.take(meter, order, at, amount)
  local spans, period = meter.spans, order.interval * order.size
  while spans[1] and spans[1][1] <= at do table.remove(spans, 1) end
  local last = spans[#spans]
  if last and order.shape == 'fixed' then
    last[2] = last[2] + amount
  elseif last and floor(last[1] * STEPS / period) >= floor((at + period) * STEPS / period) then
    last[1], last[2] = max(last[1], at + period), last[2] + amount
  else
    spans[#spans + 1] = {at + period, amount}
  end
  meter.full_at = spans[#spans][1]
end

-- The asker's own count is of the present, which a meter that is sold ahead has left behind.
function window.prime(meter, order)
  local at, unseen = max(meter.last, now), order.correction
  if meter.last <= now and order.owed > 0 then unseen = max(unseen, order.spent - total(meter, now)) end
  if unseen > 0 then window.take(meter, order, at, unseen) end
  local last = meter.spans[#meter.spans]
  if last and meter.last <= now and order.owed > 0 and (order.is_word or last[2] == unseen) then
    last[1] = now + order.owed
    meter.full_at = last[1]
  end
end

function window.opens(meter, order)
  local opens = max(meter.last, now)
  local excess = total(meter, opens) + order.amount - order.size
  for _, span in ipairs(meter.spans) do
    if excess > 0 and span[1] > max(meter.last, now) then opens, excess = span[1], excess - span[2] end
  end
  return opens
end

local sales = {}
for i = 1, number() do
  local key, order = KEYS[7 + i], {shape = text()}
  order.interval, order.size, order.owed, order.spent = number(), number(), number(), number()
  local basis = text()
  order.correction, order.amount = number(), number()
  local count, horizon = number(), number()
  order.is_word = basis == 'reported'
  if basis == 'stated' then order.interval = order.interval * stretch * (#others + 1) / ticketed end

  local kind, meter = order.shape == 'bucket' and bucket or window, {last = 0, full_at = 0, spans = {}}
  local stored = redis.call('HGET', key, 'meter')
  if stored then meter.last, meter.full_at, meter.spans = cmsgpack.unpack(stored) end
  kind.prime(meter, order)
  local follows, times = meter.last, {}
  local first = min(max(now, kind.opens(meter, order)), LAST)
  while #times < count and first <= now + horizon do
    local at = ceil(min(max(now, kind.opens(meter, order)), LAST))
    if at > first + batch then break end
    kind.take(meter, order, at, order.amount)
    meter.last, times[#times + 1] = at, at
  end
  meter.full_at = min(meter.full_at, LAST)
  redis.call('HSET', key, 'meter', cmsgpack.pack(meter.last, meter.full_at, meter.spans))
  keep_until(key, max(meter.full_at, now))
  sales[i] = {follows, ceil(first), times}
end

reply[#reply + 1] = {busy, findings, sent, sales}
return reply
