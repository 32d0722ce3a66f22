from bot import store
from inbox import app as app

store.post("before the fork", "Hi", after=3600)  # so that --preload has connections to inherit
