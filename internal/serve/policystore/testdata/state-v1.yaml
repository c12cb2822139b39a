apiVersion: v1
kind: ConfigMap
metadata:
  name: graft-state-policies
data:
  version: "1"
binaryData:
  policies.json.gz: H4sIAAAAAAACAyWM0W6DIABFf6XheVkcpibubbrKLGmXLisib8Is0IqYSLti03+fdG/3nHtzb2BUdgCvixsQtj9ouWkC/dunBTi1PuBgOy38s29MF6xrry7ommYDMcQL2F340UoWrxXrd2cB5eXnuMIN7M7s3co9Ssem2i5zs1S82iflx9by+A3zqohqKJNcR1IYMvGY+BqS6VNnXKD0JF4iLHoyMrp5bLgpHPu2kqNCs+oXl3k2Mbqb/5xj9EsxNP/NfQuvqjZkFFPIq6RE6/RAIwzu9z8/OSfC8QAAAA==
