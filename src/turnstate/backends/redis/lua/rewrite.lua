-- Notes that a rewrite of the files is owed, or that none may start for `rest` seconds. Without
-- `rest`, returns whether the caller is to start one now, which settles the debt.

local owed, rest = request[1], request[2]
local stored = call('HMGET', KEYS[1], 'owed', 'not_before')
owed = owed or stored[1] == '1'
if not owed and not rest then return false end

local not_before = tonumber(stored[2]) or 0
local start = not rest and not_before <= now
if start or rest then not_before = math.max(not_before, now + math.max(rest or 0, 1) * 1e6) end
call('HSET', KEYS[1], 'owed', owed and not start and 1 or 0, 'not_before', not_before)
return start
