-- turnstate.backends.leases.claim, then the loads. Returns {0, busy names}, {1, answers}, or
-- {2, answers} if it deleted an expired document.

local channel, space, names, token, seconds, waited, insist, reservation, loads = unpack(request)
local since = now - waited * 1e6
local ids, slots = read_slots(space, names)

local busy = {}
for i, slot in ipairs(slots) do
  slot.outranked = slot.waiter ~= token and slot.reserved_until > now and slot.since <= since
  slot.busy = slot.holder ~= token and (slot.held_until > now or slot.outranked)
  if slot.busy then busy[#busy + 1] = names[i] end
end

local answers, headers
if #busy == 0 then answers, headers = read_documents(space, loads) end

for i, slot in ipairs(slots) do
  if answers then
    local header = headers[ids[i]]
    if header == nil then header = read_header(ids[i]) end
    if header and not is_live(ids[i], header) then plan_delete(space, names[i], header) end
    slot.holder, slot.held_until = token, now + seconds * 1e6
  end
  if not answers and (insist or slot.busy) and not slot.outranked then
    slot.waiter, slot.since, slot.reserved_until = token, since, now + reservation * 1e6
  elseif slot.waiter == token then
    -- Whoever waited behind us must take the reservation, or the next release would tell nobody.
    drop_waiter(slot)
    wake(channel, ids[i])
  end
end

local deleted = #planned > 0
if not deleted then skip_disk() end
plan_slots(ids, slots)
apply()
return answers and {deleted and 2 or 1, answers} or {0, busy}
