apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: perdure
resources: [api.yaml, worker.yaml]

images:
  - { name: perdure, newName: registry.example.com/perdure, newTag: 0.2.0 }

# A generated name changes with its contents, so an edit rolls the pods, and a faulty one stops at the first.
configMapGenerator:
  - name: perdure-config
    files: [perdure.yaml]
  - name: perdure-env
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default
      - PERDURE_BLOB_URL=s3://perdure
      - PERDURE_S3_REGION=us-east-1
