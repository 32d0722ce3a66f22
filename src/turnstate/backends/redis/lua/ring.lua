-- Tells idle workers that work has come. Without the channel they poll, so a refusal is no failure.

redis.pcall('PUBLISH', unpack(cmsgpack.unpack(ARGV[1])))
