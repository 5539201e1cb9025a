# The shop's cluster. It costs $5 a day, and $UNSET_IN_COMMENT is no variable.
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata: {name: shop, user: }
x-environment: &environment
  HTTPS_PROXY: http://proxy:SECRET01@proxy.example:3128
  NO_PROXY: 192.0.2.0/24
  DEBUG: true
  LICENCE: SECRET02
x-unused: &unused {WHATEVER: SECRET03}
spec:
  hosts:
    # The first host.
    - &first
      role: controller # never runs pods
      ssh: {address: ${FIRST}, port: ${PORT}, user: "${LOGIN:-ops}", keyPath: keys/id}
      k0sDownloadURL: https://files.example/k0s-%v?X-Amz-Signature=SECRET04&arch=%p
      environment: *environment
      installFlags:
        - --env=ONE=SECRET05
        - --env "TWO=SECRET06 and more" --debug
        - -e
        - THREE=SECRET07
        - --env TZ=UTC
        - --kube-controller-manager-extra-args="--v=2 --some-token=SECRET08"
        - --token-file=/etc/k0s/join
      files:
        - src: images/*.tar
          dstDir: /var/lib/k0s/images
          perm: 0640
        - dst: /etc/app.conf
          data: |
            first = "SECRET09"
              second = $$HOME \n
      hooks:
        apply:
          before:
            - echo $$HOME $1 $(date)
            - mytool --password SECRET10 --verbose
            - 'curl -H "Authorization: Bearer SECRET11" -u ops:SECRET12 https://a.example'
            - >
              echo folded
                and indented
    - <<: *first
      role: worker
      ssh: {address: 192.0.2.11}
      installFlags: []
      environment:
        <<: *environment
        FROM_VARIABLE: ${PASSWORD}
        # OLD_PASSWORD: SECRET13
  k0s:
    config:
      spec:
        api:
          extraArgs: {oidc-client-secret: SECRET14, token-auth-file: /etc/tokens}
          rawArgs: [--other-password, SECRET15]
        storage:
          type: kine
          kine:
            dataSource: postgres://kine:SECRET16 p@ss@db.example/kine?sslpassword=SECRET17
---
apiVersion: v1
kind: Secret
metadata: {name: db, namespace: shop}
data: {key: SECRET18}
stringData:
  plain: SECRET19
  variable: "${PASSWORD}"
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Secret, metadata: {name: listed}, stringData: {a: SECRET20}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: green, db: "password=SECRET21"}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  automountServiceAccountToken: false
  containers:
    - name: web
      env: [{name: DB_PASSWORD, value: SECRET22}, {name: COLOUR, value: blue}]
---
apiVersion: helm.k0sproject.io/v1beta1
kind: Chart
metadata: {name: app}
spec:
  values: |
    anything: SECRET23
  repository: {password: 24242424}
