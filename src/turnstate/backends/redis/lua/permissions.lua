-- Returns the commands that this user may not run on our keys. ARGV[1] has a sample of each, with
-- commas between: a server hangs up on many arguments from a client that has not signed in.

local refused = {}
for sample in ARGV[1]:gmatch('[^,]+') do
  local words = {}
  for word in sample:gmatch('%S+') do words[#words + 1] = word end
  local exists, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not (exists and allowed) then refused[#refused + 1] = words[1] end
end
return refused
