# A pod of an unchanged image, under its node's daemon. An init container brings Weir's tree.
apiVersion: v1
kind: Pod
metadata:
  name: writer
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: weir
      image: weir
      command: [cp, -R, /opt/weir/., /weir]
      volumeMounts:
        - {name: weir, mountPath: /weir}
  containers:
    - name: writer
      image: debian:stable-slim       # any with glibc 2.28 or later
      command: [/weir/bin/weir, run, --job, writer, --]
      args: [dd, if=/dev/zero, of=/data/zeroes, bs=1M, count=200]
      env:
        - {name: WEIR_DIR, value: /run/weir}
      volumeMounts:
        - {name: weir, mountPath: /weir, readOnly: true}
        - {name: runtime, mountPath: /run/weir}
        - {name: data, mountPath: /data}
  volumes:
    - name: weir
      emptyDir: {}
    - name: runtime
      hostPath: {path: /run/weir, type: Directory}
    - name: data
      emptyDir: {}
