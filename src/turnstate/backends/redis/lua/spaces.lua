-- One step of a walk over this server's keys. Returns the next cursor, and the namespaces whose
-- index of names was among them.

local step = redis.call('SCAN', ARGV[1], 'MATCH', 'turnstate:{??}:names:*', 'COUNT', 2000)
local found = {}
for _, key in ipairs(step[2]) do
  local size, rest = key:match('^turnstate:{..}:names:(%d+):(.*):$')
  if size and #rest == tonumber(size) then found[#found + 1] = rest end
end
return {step[1], found}
