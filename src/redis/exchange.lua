-- One process's round trip: it renews its lease, and trades permits, tokens and pauses.
-- accounts.lua follows this file, in the same script.
-- wire.rs describes the arguments and the reply. Times are microseconds, by the store's clock.

local members_key, rates_key, pauses_key, log_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local LOOKAHEAD = 25000 -- No grant starts later than this, so a cancelled call wastes little.
local BATCH = 15000     -- The attempts of one grant start within this long.
local SLACK = 4000      -- TIMER_SLACK in the queue.
local PAGE = 1000       -- The most pauses that one call reads or clears away.
local LAST = 2 ^ 52     -- Later times would lose precision.

local position = 0
local function text()
  position = position + 1
  return ARGV[position]
end
local function number() return tonumber(text()) end

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local id = text()
local lease, round_trip, lateness, heard_within = number(), number(), number(), number()
local expected, is_busy = number(), number() == 1

local function keep_until(key, time)
  local ttl = ceil((min(time, LAST) - now + lease) / 1000)
  if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
end

-- Clears a page of members scored up to `time` from a set, and by `command` from its partner.
local function sweep(key, time, command, partner_key)
  local old = redis.call('ZRANGEBYSCORE', key, 0, time, 'LIMIT', 0, PAGE)
  if #old > 0 then
    redis.call('ZREM', key, unpack(old))
    redis.call(command, partner_key, unpack(old))
  end
end

-- New entries of a log are scored after this, so that no reader's cursor has passed them.
local function end_of_log(key)
  local newest = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  return max(now, tonumber(newest) or 0)
end

-- Members ----------------------------------------------------------------------------------------

local me, others, present, rank = nil, {}, 1, 0
local records = redis.call('HGETALL', members_key)
for i = 1, #records, 2 do
  local member = {id = records[i]}
  member.seen, member.lease, member.held, member.want, member.served, member.since, member.needs,
    member.busy_at = cmsgpack.unpack(records[i + 1])
  if member.seen + member.lease < now then
    redis.call('HDEL', members_key, member.id)
  elseif member.id == id then
    me = member
  else
    others[#others + 1] = member
    if member.seen + heard_within >= now then present = present + 1 end
    if member.id < id then rank = rank + 1 end
  end
end
local known = me ~= nil
me = me or {id = id, served = 0, since = 0, busy_at = 0}
if is_busy then me.busy_at = now end
-- Above 1 while members that are not back from an outage spend their shares unseen.
local stretch = max(1, expected / present)

-- Permits ----------------------------------------------------------------------------------------

-- Modest wants are met in full, and the greedy split the rest evenly.
local function fair_part(cap)
  local rivals = {me}
  for _, member in ipairs(others) do
    if member.want > 0 then rivals[#rivals + 1] = member end
  end
  table.sort(rivals, function(a, b) return a.want < b.want end)
  local greedy = #rivals
  for _, member in ipairs(rivals) do
    if member.want * greedy > cap then break end
    if member == me then return me.want end
    cap, greedy = cap - member.want, greedy - 1
  end
  local each, ahead = floor(cap / greedy), 0
  for i = #rivals - greedy + 1, #rivals do
    local member = rivals[i]
    -- Handing a permit over leaves it idle, so the odd ones move only if some member has none.
    if each == 0 and member.served ~= me.served then
      if member.served < me.served then ahead = ahead + 1 end
    elseif member.id < id then
      ahead = ahead + 1
    end
  end
  return ahead < cap % greedy and each + 1 or each
end

local cap, in_flight, keep = number(), number(), number()
me.want, me.held = number(), 0
if number() == 1 then me.served = now end
local entitled, scarce, has_permit = 0, false, true
if cap > 0 then
  cap = max(1, floor(cap / stretch))
  local free, wanted = cap, me.want
  for _, member in ipairs(others) do
    free, wanted = free - member.held, wanted + member.want
  end
  entitled = fair_part(cap)
  me.held = max(keep, min(entitled, free))
  scarce = #others > 0 and wanted * 2 > cap
  has_permit = min(me.held, entitled) > in_flight
end

-- Tokens -----------------------------------------------------------------------------------------
-- Each rate is one time, at which its bucket will be full. A grant is a span of that timeline.

local attempts, waiting, lines = number(), number(), {}
for i = 1, number() do
  local line = {field = text()}
  line.interval, line.burst, line.first, line.next = number(), number(), number(), number()
  local correction, owed = number(), number()
  local stored = redis.call('HGET', rates_key, line.field)
  local full_at, interval = 0, line.interval
  if stored then full_at, interval = cmsgpack.unpack(stored) end
  line.stored = full_at
  if interval ~= line.interval and full_at > now then
    full_at = now + (full_at - now) * line.interval / interval
  end
  if not stored or expected > 0 then full_at = max(full_at, now + owed) end
  for _ = 1, number() do
    local ends, length = number(), number()
    -- Beneath a grant that has yet to open, a refund would sell that grant's time twice.
    if stored and (ends == full_at or full_at - now <= line.burst * line.interval) then
      full_at = full_at - max(0, min(length, ends - now))
    end
  end
  line.full_at = max(full_at, now) + correction * line.interval
  line.from, line.to = 0, 0
  lines[i] = line
end

-- How long before its place on the timeline an attempt may start.
local function room(line, cost)
  return max(0, (line.burst - cost) * line.interval - SLACK)
end

-- When an attempt could start, behind the members that have waited since before `since`.
local function opening(cost_name, since)
  local opens = now + lateness
  for _, line in ipairs(lines) do
    if line[cost_name] > 0 then
      local ahead = 0
      for _, member in ipairs(others) do
        if member.since > 0 and member.since < since then
          ahead = ahead + (member.needs[line.field] or 0)
        end
      end
      local place = line.full_at + ahead * line.interval * stretch
      opens = max(opens, place - room(line, line[cost_name]))
    end
  end
  return opens
end

local batch = (BATCH + 2 * round_trip) / stretch

local function grant()
  local start = opening('first', 0)
  local limit = start + batch
  local more = attempts - 1
  for _, line in ipairs(lines) do
    line.from = ceil(max(line.full_at, start))
    if line.next > 0 then
      local second = line.from + line.first * line.interval - room(line, line.next)
      more = min(more, max(0, floor((limit - second) / (line.next * line.interval)) + 1))
    end
  end
  local last_opens = start
  for _, line in ipairs(lines) do
    line.last = more > 0 and line.next or line.first
    -- Rounded up before it is added, since a double cannot hold a time to the nanosecond.
    line.to = line.from + ceil((line.first + more * line.next) * line.interval)
    if line.last > 0 then
      last_opens = max(last_opens, line.to - line.last * line.interval - room(line, line.last))
    end
  end
  for _, line in ipairs(lines) do
    if line.to > line.from then
      -- A fast rate's tokens must last until the slowest rate lets the last attempt go.
      line.to = ceil(min(max(line.to, last_opens + line.last * line.interval), LAST))
      line.full_at = line.to + (line.to - line.from) * (stretch - 1)
    end
  end
  return more + 1
end

local granted, turn_at = 0, 0
local since = me.since > 0 and me.since or now
me.since, me.needs = 0, {}
if attempts > 0 and has_permit then
  local cost_name = 'first'
  if opening('first', since) <= now + LOOKAHEAD + 2 * round_trip + lateness then
    granted, since, cost_name = grant(), now, 'next'
  end
  if waiting > granted then
    me.since, turn_at = since, ceil(min(opening(cost_name, since), LAST))
    -- Those behind it plan on the size of its next grant.
    local more = min(attempts, waiting - granted) - 1
    for _, line in ipairs(lines) do
      local fit = line.next > 0 and floor(batch / (line.next * line.interval)) or 0
      me.needs[line.field] = line[cost_name] + min(more, fit) * line.next
    end
  end
end

local spans = {}
for i, line in ipairs(lines) do
  line.full_at = ceil(max(now, min(line.full_at, LAST)))
  if line.full_at ~= max(line.stored, now) then
    redis.call('HSET', rates_key, line.field, cmsgpack.pack(line.full_at, line.interval))
    keep_until(rates_key, line.full_at)
  end
  spans[i] = {min(line.from, LAST), min(line.to, LAST), line.full_at}
end

redis.call('HSET', members_key, id,
  cmsgpack.pack(now, lease, me.held, me.want, me.served, me.since, me.needs, me.busy_at))
keep_until(members_key, now)

-- Pauses -----------------------------------------------------------------------------------------
-- One set holds when each pause ends, and the other when it was written. A pause that ends when it
-- was written was lifted.

local cursor, kept_for, lift_all, changes = number(), number(), number() == 1, number()
if lift_all or changes > 0 then
  sweep(pauses_key, now - lease, 'ZREM', log_key)
  local written, latest = end_of_log(log_key), now
  local function write(tag, ends)
    written = written + 1
    redis.call('ZADD', pauses_key, ends or written, tag)
    redis.call('ZADD', log_key, written, tag)
  end
  if lift_all then
    for _, tag in ipairs(redis.call('ZRANGEBYSCORE', pauses_key, now, '+inf')) do write(tag) end
  end
  for _ = 1, changes do
    local tag, ends = text(), number()
    if ends == 0 then
      write(tag)
    elseif ends > max(written + 1, tonumber(redis.call('ZSCORE', pauses_key, tag)) or 0) then
      write(tag, ends)
      latest = max(latest, min(ends, now + kept_for))
    end
  end
  keep_until(pauses_key, latest)
  keep_until(log_key, latest)
end

local news = {}
local log = redis.call('ZRANGEBYSCORE', log_key, max(cursor + 1, now - kept_for), '+inf',
  'WITHSCORES', 'LIMIT', 0, PAGE)
for i = 1, #log, 2 do
  local ends = tonumber(redis.call('ZSCORE', pauses_key, log[i])) or 0
  news[#news + 1] = {log[i], tonumber(log[i + 1]), ends}
end

local function flag(value) return value and 1 or 0 end
local reply = {
  now,
  {flag(known), #others + 1, present, rank},
  {me.held, entitled, flag(scarce)},
  {granted, turn_at, spans},
  {flag(#news < PAGE), news},
}
