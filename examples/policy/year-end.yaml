apiVersion: flotilla.dev/v1alpha1
kind: FleetPolicy
metadata: {name: year-end}
spec:
  freezes:
    - name: holidays
      from: "2027-12-20T00:00:00Z"
      until: "2028-01-03T00:00:00Z"
      reason: Nobody is on call
