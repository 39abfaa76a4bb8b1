"""Make an Azure container, or copy it into a folder, with Microsoft's client.

Usage: container.py CONNECTION_STRING CONTAINER [FOLDER]
"""

import sys
from pathlib import Path

from azure.storage.blob import ContainerClient

container = ContainerClient.from_connection_string(sys.argv[1], sys.argv[2])
if len(sys.argv) == 3:
    container.create_container()
else:
    for name in container.list_blob_names():
        path = Path(sys.argv[3], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(container.download_blob(name).readall())
