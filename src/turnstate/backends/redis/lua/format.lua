-- Raises the store's format number to ARGV[1], if it is lower, and returns it. No store is '0'.

local found = redis.call('GET', KEYS[1]) or '0'
if not found:match('^%d+$') or tonumber(found) >= tonumber(ARGV[1]) then return found end
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
