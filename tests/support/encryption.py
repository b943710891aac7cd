"""A key for tests that need encryption on and do not mind which key it is."""

import base64

ENCRYPTION_KEY = "k1:" + base64.b64encode(bytes(32)).decode()
