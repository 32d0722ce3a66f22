-- Changes nothing, but writes: WAIT waits only for what came before its own connection's last write.

skip_disk()
call('HSET', LEASES, '', '')
call('HDEL', LEASES, '')
