"""The ops of the device: a folder for each area, a file for each family. Importing a file defines its ops."""

from .._modules import import_all

import_all(__name__)
