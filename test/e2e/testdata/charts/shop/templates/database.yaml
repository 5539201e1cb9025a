apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {password: {{ required "password is required" .Values.password | quote }} }
---
apiVersion: v1
kind: Service
metadata: {name: database}
spec:
  selector: {app: database}
  ports: [{port: 5432, targetPort: sql}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database}
spec:
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      containers:
        - name: postgresql
          image: {{ .Values.registry }}/shop/postgresql:1
          ports: [{name: sql, containerPort: 5432}]
          env: [{name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}]
          readinessProbe: {tcpSocket: {port: sql}, periodSeconds: 1}
          volumeMounts: [{name: rows, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: rows}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
