-- Reads documents. A document is a hash of its cells, with the header in the field '', and a
-- sorted set of the cells' keys. Sorted sets here have all scores 0, so that they order bytewise.

local ZERO_TIME = '\0\0\0\0\0\0\0\0'
local NEVER = 2 ^ 63

-- `updated` stays 8 bytes, to start a member of a sorted set.
local function header_from(stored, key)
  if not stored then
    if call('EXISTS', key) == 1 then damaged() end
    return false
  end
  local whole, updated, expires, stamp = pcall(struct.unpack, '>c8i8I4c0', stored)
  if not whole then damaged() end
  return {stored = stored, updated = updated, expires = expires, stamp = stamp}
end

local function read_header(id)
  local key = shard .. 'cells:' .. id
  return header_from(call('HGET', key, ''), key)
end

local function is_live(id, header)
  return header and (header.expires > now or slot_from(call('HGET', LEASES, id)).held_until > now)
end

-- Adds the spans' keys and values to an answer. All the values take one command.
local function read_spans(id, spans, answer)
  local keys, count, unsure = {}, 0, {}
  for i = 1, #spans do
    local low, high, limit = spans[i][1], spans[i][2], spans[i][3]
    if #high == #low + 1 and high == low .. '\0' and low ~= '' and limit ~= 0 then
      count = count + 1 -- A span of one key needs no look at the order.
      keys[count], unsure[count] = low, true
    else
      local found = call('ZRANGEBYLEX', shard .. 'order:' .. id, '[' .. low, '(' .. high,
        'LIMIT', '0', limit and math.min(limit, 2 ^ 31) or '-1')
      for j = 1, #found do keys[count + j] = found[j] end
      count = count + #found
    end
  end
  local values, size = fields(shard .. 'cells:' .. id, keys), #answer
  for i = 1, count do
    if values[i] then
      answer[size + 1], answer[size + 2], size = keys[i], values[i], size + 2
    elseif not unsure[i] then
      damaged()
    end
  end
end

-- Each answer is false, or: the header, a value for each key, then the spans' keys and values.
local function read_documents(space, loads)
  local answers, headers = {}, {}
  for i = 1, #loads do
    local name, spans, keys, known = unpack(loads[i])
    local id = space .. name
    local cells = shard .. 'cells:' .. id
    table.insert(keys, 1, '')
    local answer = fields(cells, keys)
    local header = header_from(answer[1], cells)
    headers[id] = header
    answers[i] = is_live(id, header) and answer
    if answers[i] and header.stamp ~= known then read_spans(id, spans, answer) end
  end
  return answers, headers
end
