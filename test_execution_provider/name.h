// The provider's name. Its messages and the keys of its options follow from it.
#pragma once

#define EP_NAME "TestExecutionProvider"
