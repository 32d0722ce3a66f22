-- Adds to the debt of a rewrite (see rewrites.Debt). With `rest`, none may start for that many
-- seconds. Returns the debt, and whether the caller is to start a rewrite now, which settles it.

local debt, least_rest, rest = unpack(request)
local stored = call('HMGET', KEYS[1], 'owed', 'not_before')
debt = math.max(debt, tonumber(stored[1]) or 0)
if debt == 0 and not rest then return {0, 0} end

local not_before = tonumber(stored[2]) or 0
local start = not rest and not_before <= now
if start or rest then not_before = now + math.max(rest or 0, least_rest) * 1e6 end
call('HSET', KEYS[1], 'owed', start and 0 or debt, 'not_before', not_before)
return {debt, start and 1 or 0}
