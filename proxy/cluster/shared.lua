-- All that a server asks of Redis. ARGV[1] is a JSON header with a list of operations, and the other
-- arguments are their blobs, in order. Nothing runs between them, and a commit that is sent twice counts once.
--
-- Keys, after "loop-guard:":
--   run:ID        list    a random name for this copy of the log, then the run's entries
--   lock:ID       string  whose turn it is; next:ID is who has been waiting
--   link:N        zset    the runs that a link leads to
--   named         bitmap  a Bloom filter of the runs that a client named, stored ones too
--   spend:NAME    hash    nano-dollars by quarter hour, their `total`, and what is `held`; no NAME for all
--   records       stream  what the hub has yet to store
--   leases        zset    servers, by the time at which they count as dead
--   wills:NODE    hash    what to commit if it dies; holds:NODE has the money of each
--   seq:NODE      string  its latest commit
--   reaped:REF    string  this will was carried out
--   settings      hash    policy, stops and keys, from the hub
--   ready         string  the hub has added the store's spend; it names this epoch
--   takes         string  batches that the hub has taken; fewer than it knows of means an old snapshot
--   uncounted     string  after starting over, the last entry of the stream that `spend` lacks

local DAY_MS, KEPT_QUARTERS, RUNS_BY_LINK = 86400000, 33 * 96, 256
local batch = cjson.decode(ARGV[1])
local me = batch.node
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local function call(command, key, ...)
  return redis.call(command, 'loop-guard:' .. key, ...)
end

local last_blob = 1
local function blob()
  last_blob = last_blob + 1
  return ARGV[last_blob]
end

local ready = call('EXISTS', 'ready') == 1
local is_new = redis.pcall('ZADD', 'loop-guard:leases', now_ms + batch.lease_ms, me)
if type(is_new) == 'table' then
  -- Past `maxmemory` a script may write only after a command that frees. Every server stays alive
  -- that way, and the hub goes on, since nothing else can shorten the stream.
  local refused = is_new
  call('DEL', 'nothing')
  is_new = call('ZADD', 'leases', now_ms + batch.lease_ms, me)
  if batch.backlog_bytes > 0 then return refused end
end
local committed = tonumber(call('GET', 'seq:' .. me) or 0)

if batch.backlog_bytes > 0 and call('XLEN', 'records') > 100
    and redis.call('MEMORY', 'USAGE', 'loop-guard:records') > batch.backlog_bytes then
  return redis.error_reply('BACKLOG the hub has not stored the records that wait in it')
end

-- Amounts stay text: a Lua number has only 53 bits.
local function add(project, field, nusd)
  if nusd == '0' or nusd == '-0' then return end
  for _, key in ipairs({ 'spend:' .. project, 'spend:' }) do
    if field ~= 'held' then
      if call('HEXISTS', key, field) == 0 then
        for _, old in ipairs(call('HKEYS', key)) do
          if (tonumber(old) or math.huge) < batch.quarter - KEPT_QUARTERS then call('HDEL', key, old) end
        end
      end
      call('HINCRBY', key, 'total', nusd)
    end
    call('HINCRBY', key, field, nusd)
    call('PEXPIRE', key, 33 * DAY_MS)
  end
end

local function link(links, member, kept_ms)
  for _, number in ipairs(links) do
    local key = 'link:' .. number
    call('ZADD', key, now_ms, member)
    if call('ZCARD', key) > RUNS_BY_LINK then call('ZPOPMIN', key) end
    call('PEXPIRE', key, kept_ms)
  end
end

local function refusal(op)
  if not ready then return 'unready' end
  if op.locked and call('GET', 'lock:' .. op.run) ~= me then return 'busy' end
  for _, ceiling in ipairs(op.ceilings) do
    local now = call('HMGET', 'spend:' .. ceiling[1], 'total', 'held')
    if (now[1] or 0) + (now[2] or 0) + op.hold > ceiling[2] then return 'busy' end
  end
end

-- Replaces a will and its hold, or with no `will` removes them. True when it was carried out already.
local function set_will(op, owner, will)
  if call('EXISTS', 'reaped:' .. op.ref) == 1 then return true end
  local held = call('HGET', 'holds:' .. owner, op.ref)
  if held then
    add(op.project, 'held', '-' .. held)
    call('HDEL', 'holds:' .. owner, op.ref)
  end
  if will == '' then
    call('HDEL', 'wills:' .. owner, op.ref)
  else
    call('HSET', 'wills:' .. owner, op.ref, will)
    if op.hold ~= '0' then
      call('HSET', 'holds:' .. owner, op.ref, op.hold)
      add(op.project, 'held', op.hold)
    end
  end
end

local function is_dead(node)
  return tonumber(call('ZSCORE', 'leases', node) or 0) < now_ms
end

local ops = {}

function ops.commit(op)
  local entry, records, will = blob(), blob(), blob()
  if op.seq <= committed then return 'ok' end
  call('SET', 'seq:' .. me, op.seq, 'PX', 7 * DAY_MS) -- now: if a later operation fails, this one stays done
  local refused = op.ceilings and refusal(op)
  if refused then return refused end
  local late = op.dead == nil and op.ref and set_will(op, me, will) and will == ''
  if op.dead then
    if not is_dead(op.dead) or call('HEXISTS', 'wills:' .. op.dead, op.ref) == 0 then return 'busy' end
    set_will(op, op.dead, '')
    if records ~= '' then call('SET', 'reaped:' .. op.ref, 1, 'PX', 7 * DAY_MS) end
  end
  local flag, log = late and 'L' or '-', 'run:' .. op.run
  if op.birth and call('EXISTS', log) == 0 then call('RPUSH', log, op.birth) end
  for _, bit in ipairs(op.bits or {}) do call('SETBIT', 'named', bit, 1) end
  -- A log that is gone is made anew from the store, which these records reach through the stream.
  call('RPUSHX', log, flag .. entry)
  call('PEXPIRE', log, batch.kept_ms)
  link(op.links or {}, op.run, batch.kept_ms)
  for _, charge in ipairs(not late and op.charges or {}) do add(op.project, charge[1], charge[2]) end
  if records ~= '' then call('XADD', 'records', '*', me .. ' ' .. op.seq .. ' ' .. flag, records) end
  return 'ok'
end

function ops.find(op)
  local found = {}
  for place, number in ipairs(op.links) do
    local members = call('ZRANGE', 'link:' .. number, 0, -1)
    if place == 1 and op.first_decides and #members == 1 then return members end
    for _, member in ipairs(members) do found[#found + 1] = member end
  end
  return found
end

function ops.link(op)
  link(op.links, me, op.kept_ms)
end

function ops.read(op)
  if op.lock_ms then
    local holder, waiting = call('GET', 'lock:' .. op.run), call('GET', 'next:' .. op.run)
    if (holder or waiting or me) ~= me then
      if not waiting or waiting == me then call('SET', 'next:' .. op.run, me, 'PX', 50) end
      return false
    end
    if waiting == me then call('DEL', 'next:' .. op.run) end
    call('SET', 'lock:' .. op.run, me, 'PX', op.lock_ms)
  end
  local birth = call('LINDEX', 'run:' .. op.run, 0)
  if not birth then
    local may_be_stored = 1
    for _, bit in ipairs(ready and op.bits or {}) do
      may_be_stored = may_be_stored * call('GETBIT', 'named', bit)
    end
    return { '', may_be_stored, {} }
  end
  local start = birth == op.birth and op.position or 0
  return { birth, start, call('LRANGE', 'run:' .. op.run, start + 1, -1) }
end

function ops.unlock(op)
  if call('GET', 'lock:' .. op.run) == me then call('DEL', 'lock:' .. op.run) end
end

function ops.seed(op)
  local entry = blob()
  if call('EXISTS', 'run:' .. op.run) == 0 then
    call('RPUSH', 'run:' .. op.run, op.birth, '-' .. entry)
    call('PEXPIRE', 'run:' .. op.run, batch.kept_ms)
  end
end

function ops.dead()
  for _, node in ipairs(call('ZRANGEBYSCORE', 'leases', '-inf', '(' .. now_ms)) do
    local wills = call('HVALS', 'wills:' .. node)
    if #wills > 0 then return { node, wills } end
    call('ZREM', 'leases', node)
  end
end

function ops.reaped(op)
  local found = {}
  for place, ref in ipairs(op.refs) do found[place] = call('EXISTS', 'reaped:' .. ref) end
  return found
end

function ops.retire()
  call('ZADD', 'leases', 0, me)
end

function ops.publish(op)
  return redis.call('PUBLISH', op.channel, blob())
end

function ops.sync() end

-- The rest is the hub's.

function ops.settings(op)
  call('HSET', 'settings', 'version', op.version, 'body', blob())
end

-- Until it is ready the hub takes nothing that is charged here, so no charge is also in the store.
function ops.restore(op)
  local named = blob()
  if ready then return end
  for _, row in ipairs(op.spend) do add(row[1], row[2], row[3]) end
  if named ~= '' then
    call('SET', 'stored', named)
    redis.call('BITOP', 'OR', 'loop-guard:named', 'loop-guard:named', 'loop-guard:stored')
    call('DEL', 'stored')
  end
  call('SET', 'ready', op.epoch)
  call('DEL', 'uncounted')
  ready = true
end

-- For a Redis whose past is not the store's. The stream stays, since the hub knows a second delivery.
local function start_over()
  for _, key in ipairs(redis.call('KEYS', 'loop-guard:*')) do
    local kind = key:match('^loop%-guard:(%a+)')
    if kind ~= 'records' and kind ~= 'seq' and kind ~= 'reaped' then redis.call('UNLINK', key) end
  end
  local last = call('XREVRANGE', 'records', '+', '-', 'COUNT', 1)[1]
  if last then call('SET', 'uncounted', last[1]) end
  ready, is_new = false, 1
end

function ops.take(op)
  if ready and (call('GET', 'ready') ~= op.epoch or tonumber(call('GET', 'takes') or 0) < op.takes) then
    start_over()
  end
  local last = ready and '+' or call('GET', 'uncounted')
  if not last then return false end
  if ready and op.stored ~= '' then
    call('XTRIM', 'records', 'MINID', op.stored)
    call('XDEL', 'records', op.stored)
  end
  local entries = call('XRANGE', 'records', '(' .. op.after, last, 'COUNT', op.count)
  if ready and #entries > 0 then call('SET', 'takes', op.takes + 1) end
  return (ready or #entries > 0) and entries
end

local results = {}
for place, op in ipairs(batch.ops) do
  results[place] = ops[op.op](op) or false
end

-- The latest two quarters are enough for a server that knows the sum of all before them.
local accounts = {}
for place, known in ipairs(ready and batch.accounts or {}) do
  local key, this, last = 'spend:' .. known[1], tostring(batch.quarter), tostring(batch.quarter - 1)
  local now = call('HMGET', key, 'total', 'held', this, last)
  if (now[1] or 0) - (now[3] or 0) - (now[4] or 0) ~= known[2] then now[5] = call('HGETALL', key) end
  accounts[place] = now
end

local version = call('HGET', 'settings', 'version') or ''
local settings = version ~= batch.version and call('HGET', 'settings', 'body')
return { results, accounts, ready and 1 or 0, is_new, version, settings }
